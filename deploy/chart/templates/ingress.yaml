{{- if .Values.ingress.enabled }}
{{- $hosts := required "An Ingress needs a domain." .Values.domain | print "*." | quote }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ include "abx.name" . }}
  labels: {{ include "abx.labels" . }}
  annotations: {{ toJson .Values.ingress.annotations }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .Values.ingress.tlsSecret }}
  tls:
    - {hosts: [{{ $hosts }}], secretName: {{ quote . }}}
  {{- end }}
  rules:
    - host: {{ $hosts }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ include "abx.name" . }}, port: {name: http}}
{{- end }}
