{{- if .Values.sandboxes.networkPolicy }}
# Sandboxes admit only the service, and reach only DNS and public addresses.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}-sandboxes
  namespace: {{ include "abx.sandboxNamespace" . }}
  labels: {{ include "abx.labels" . }}
spec:
  podSelector:
    matchExpressions:
      - {key: dev.abx.id, operator: Exists}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ quote .Release.Namespace }}}
          podSelector:
            matchLabels: {{ include "abx.labels" . }}
      ports:
        - {protocol: TCP, port: 9000}
  egress:
    - ports:
        - {protocol: UDP, port: 53}
        - {protocol: TCP, port: 53}
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16, 198.18.0.0/15, 240.0.0.0/4]
        - ipBlock:
            cidr: 2000::/3
{{- end }}
