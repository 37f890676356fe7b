apiVersion: v1
kind: Service
metadata:
  name: postern
  namespace: postern
spec:
  # Fixed, because a pod can name its resolver only by address.
  clusterIP: 10.96.0.53 # set this to a free address of your cluster's Service CIDR
  # Budgets are each replica's own, so a client should stay with one.
  sessionAffinity: ClientIP
  selector:
    app.kubernetes.io/name: postern
  ports:
    - { name: proxy, protocol: TCP, port: 3128, targetPort: proxy }
    - { name: dns, protocol: UDP, port: 53, targetPort: dns }
    - { name: dns-tcp, protocol: TCP, port: 53, targetPort: dns-tcp }
