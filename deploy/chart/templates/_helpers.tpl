{{- define "abx.name" -}}
{{ .Release.Name }}-serve
{{- end }}

{{- define "abx.labels" -}}
{app.kubernetes.io/name: abx-serve, app.kubernetes.io/instance: {{ quote .Release.Name }}}
{{- end }}

{{- define "abx.sandboxNamespace" -}}
{{ .Values.sandboxes.namespace | default .Release.Namespace | quote }}
{{- end }}
