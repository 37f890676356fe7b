# Every pod of the namespace is confined, so a missing label opens nothing.
# The cluster's DNS is left out on purpose: it forwards any name, and a name can carry data.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: only-postern
  namespace: agents
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  egress:
    - to:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: postern
          podSelector:
            matchLabels:
              app.kubernetes.io/name: postern
      ports: # the replicas' ports, not the Service's
        - { protocol: TCP, port: 3128 }
        - { protocol: UDP, port: 5353 }
        - { protocol: TCP, port: 5353 }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: postern
  namespace: postern
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: postern
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: agents
      ports:
        - { protocol: TCP, port: 3128 }
        - { protocol: UDP, port: 5353 }
        - { protocol: TCP, port: 5353 }
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
      ports:
        - { protocol: TCP, port: 9090 }
