{{- $image := required "Set image to the name that you gave to deploy/build-image." .Values.image }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "abx.name" . }}
  labels: {{ include "abx.labels" . }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{ include "abx.labels" . }}
  template:
    metadata:
      labels: {{ include "abx.labels" . }}
    spec:
      serviceAccountName: {{ include "abx.name" . }}
      enableServiceLinks: false # a Service's variables could begin with ABX_, as settings do
      imagePullSecrets:
        {{- range .Values.pullSecrets }}
        - name: {{ quote . }}
        {{- end }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{ include "abx.labels" . }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- with .Values.snapshots.secret }}
        - {name: login, secret: {secretName: {{ quote . }}, items: [{key: .dockerconfigjson, path: config.json}]}}
        {{- end }}
        {{- with .Values.templates }}
        - {name: templates, configMap: {name: {{ quote . }}}}
        {{- end }}
      containers:
        - name: serve
          image: {{ quote $image }}
          command: [/abx, serve, --listen, ":3000"]
          args:
            - --cpu={{ .Values.sandboxes.cpus }}
            {{- with .Values.sandboxes.memoryMiB }}
            - --memory={{ int64 . }}
            {{- end }}
            {{- with .Values.domain }}
            - {{ print "--domain=" . | quote }}
            {{- end }}
            {{- range .Values.flags }}
            - {{ quote . }}
            {{- end }}
          envFrom:
            - secretRef:
                name: {{ required "Set secret to the name of a Secret with ABX_SERVE_DATABASE or ABX_SERVE_API_KEYS." .Values.secret | quote }}
          env:
            - {name: ABX_HOME, value: /home/abx}
            - {name: ABX_PROVIDER, value: kubernetes}
            - {name: ABX_KUBERNETES_INIT_IMAGE, value: {{ quote $image }}}
            - {name: ABX_KUBERNETES_NAMESPACE, value: {{ include "abx.sandboxNamespace" . }}}
            - {name: ABX_KUBERNETES_PULL_SECRETS, value: {{ join "," .Values.pullSecrets | quote }}}
            - {name: ABX_KUBERNETES_RUNTIME_CLASS, value: {{ quote .Values.sandboxes.runtimeClass }}}
            - {name: ABX_KUBERNETES_GATEWAY, value: {{ quote .Values.sandboxes.gateway }}}
            - {name: ABX_KUBERNETES_SNAPSHOT_REPOSITORY, value: {{ quote .Values.snapshots.repository }}}
            - {name: DOCKER_CONFIG, value: /login}
            {{- range $name, $value := .Values.env }}
            - {name: {{ quote $name }}, value: {{ quote $value }}}
            {{- end }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.snapshots.secret }}
            - {name: login, mountPath: /login, readOnly: true}
            {{- end }}
            {{- if .Values.templates }}
            - {name: templates, mountPath: /home/abx/templates/_built, readOnly: true}
            {{- end }}
          ports:
            - {name: http, containerPort: 3000}
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          lifecycle:
            preStop: {sleep: {seconds: 3}} # until the Service has stopped sending requests here
          resources: {{ toJson .Values.resources }}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65534
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "abx.name" . }}
  labels: {{ include "abx.labels" . }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{ include "abx.labels" . }}
{{- end }}
