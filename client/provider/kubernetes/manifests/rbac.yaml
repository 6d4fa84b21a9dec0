# All that the kubernetes provider needs: kubectl apply -n NAMESPACE -f rbac.yaml
#
# Whoever may create Pods can read every Secret of the namespace, so give sandboxes
# a namespace of their own. Add your users to the binding's subjects, or run your
# program under the service account.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: abx
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: abx
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, watch, patch, delete]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, get]
  # A program in the cluster needs no pods/portforward. pods/exec is for snapshots, for changing
  # egress rules, and for Pods that a port-forward cannot reach, as with gVisor or Kata.
  - apiGroups: [""]
    resources: [pods/portforward, pods/exec]
    verbs: [create, get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: abx
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: abx
subjects:
  - kind: ServiceAccount
    name: abx
