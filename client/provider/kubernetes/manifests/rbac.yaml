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
  # Not needed by a program that runs in the cluster. Only Pods that a port-forward
  # cannot reach, as with gVisor or Kata, need pods/exec.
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
