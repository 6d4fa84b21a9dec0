# Keeps sandboxes from private and link-local addresses, and so from each other, from
# the cluster and from a cloud's metadata: kubectl apply -n NAMESPACE -f network-policy.yaml
#
# It does nothing unless the cluster's network plugin enforces NetworkPolicy. Add your
# Pod, Service and node ranges to `except` if they are public ones.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: abx-sandboxes
spec:
  podSelector:
    matchExpressions:
      - {key: dev.abx.id, operator: Exists}
  policyTypes: [Ingress, Egress]
  ingress:
    # The server's port, for Pods that are not sandboxes. A port-forward or an exec needs no rule.
    - from:
        - namespaceSelector: {}
          podSelector:
            matchExpressions:
              - {key: dev.abx.id, operator: DoesNotExist}
      ports:
        - {protocol: TCP, port: 9000}
  egress:
    # DNS, wherever the cluster's resolver is. With a node-local cache, queries go to a
    # link-local address or to the Service's own, and never to a Pod that a selector could
    # match. To narrow this rule, give it a `to` with the nameserver in a Pod's resolv.conf.
    - ports:
        - {protocol: UDP, port: 53}
        - {protocol: TCP, port: 53}
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except:
              - 10.0.0.0/8
              - 100.64.0.0/10
              - 169.254.0.0/16
              - 172.16.0.0/12
              - 192.168.0.0/16
              - 198.18.0.0/15
              - 240.0.0.0/4
        # Global unicast, which leaves out the unique-local and link-local ranges.
        - ipBlock:
            cidr: 2000::/3
