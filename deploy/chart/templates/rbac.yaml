apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "abx.name" . }}
  labels: {{ include "abx.labels" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "abx.name" . }}
  namespace: {{ include "abx.sandboxNamespace" . }}
  labels: {{ include "abx.labels" . }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, get, list, watch, patch, delete]}
  - {apiGroups: [""], resources: [secrets], verbs: [create, get]}
  - {apiGroups: [""], resources: [pods/exec], verbs: [create, get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "abx.name" . }}
  namespace: {{ include "abx.sandboxNamespace" . }}
  labels: {{ include "abx.labels" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "abx.name" . }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "abx.name" . }}, namespace: {{ quote .Release.Namespace }}}
