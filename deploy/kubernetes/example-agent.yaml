# 10.96.0.53 is the clusterIP of service.yaml.
apiVersion: v1
kind: Pod
metadata:
  name: agent
  namespace: agents
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  enableServiceLinks: false
  # With no search domains, each of which would turn a lookup into a refused one.
  dnsPolicy: None
  dnsConfig:
    nameservers: [10.96.0.53]
  securityContext:
    runAsNonRoot: true
    runAsUser: 1000
    runAsGroup: 1000
    seccompProfile:
      type: RuntimeDefault
  containers:
    - name: agent
      image: example.com/agent:1 # set this to your agent's image
      env: # programs differ in which letter case they read
        - { name: http_proxy, value: "http://10.96.0.53:3128" }
        - { name: HTTP_PROXY, value: "http://10.96.0.53:3128" }
        - { name: https_proxy, value: "http://10.96.0.53:3128" }
        - { name: HTTPS_PROXY, value: "http://10.96.0.53:3128" }
        - { name: all_proxy, value: "http://10.96.0.53:3128" }
        - { name: ALL_PROXY, value: "http://10.96.0.53:3128" }
        - { name: no_proxy, value: "localhost,127.0.0.1,::1" }
        - { name: NO_PROXY, value: "localhost,127.0.0.1,::1" }
      securityContext:
        allowPrivilegeEscalation: false
        capabilities:
          drop: [ALL]
