apiVersion: v1
kind: Service
metadata:
  name: {{ include "abx.name" . }}
  labels: {{ include "abx.labels" . }}
spec:
  type: {{ .Values.service.type }}
  selector: {{ include "abx.labels" . }}
  ports:
    - {name: http, port: {{ .Values.service.port }}, targetPort: http}
