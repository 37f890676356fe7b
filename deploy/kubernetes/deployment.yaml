apiVersion: apps/v1
kind: Deployment
metadata:
  name: postern
  namespace: postern
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      maxUnavailable: 0 # a replica with a bad policy never gets ready, so the old ones stay
      maxSurge: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: postern
  template:
    metadata:
      labels:
        app.kubernetes.io/name: postern
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: postern
      containers:
        - name: postern
          image: postern
          args:
            - serve
            - --policy=/etc/postern
            - --listen-proxy=:3128
            - --listen-dns=:5353
            - --clients=10.244.0.0/16 # set this to your cluster's pod CIDR
            - --metrics=:9090
            - --audit=/dev/stdout
            - --control=/run/postern/control.sock
            - --state=/var/lib/postern
            - --ca=/secrets/ca/ca.key
            - --etcd=https://etcd.example.com:2379 # set this to your etcd, once for each member
            - --etcd-ca=/secrets/etcd/ca.crt
            - --etcd-cert=/secrets/etcd/tls.crt
            - --etcd-key=/secrets/etcd/tls.key
          ports:
            - { name: proxy, protocol: TCP, containerPort: 3128 }
            - { name: dns, protocol: UDP, containerPort: 5353 }
            - { name: dns-tcp, protocol: TCP, containerPort: 5353 }
            - { name: metrics, protocol: TCP, containerPort: 9090 }
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            periodSeconds: 2
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            timeoutSeconds: 5
          lifecycle:
            preStop:
              sleep: { seconds: 5 } # nodes go on sending new flows for a moment
          resources:
            requests: { cpu: 100m, memory: 64Mi }
            limits: { memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - { name: policy, mountPath: /etc/postern, readOnly: true }
            - { name: control, mountPath: /run/postern }
            - { name: state, mountPath: /var/lib/postern }
            - { name: ca, mountPath: /secrets/ca, readOnly: true }
            - { name: etcd, mountPath: /secrets/etcd, readOnly: true }
      volumes:
        - name: policy
          configMap: { name: policy }
        - name: control
          emptyDir: { medium: Memory, sizeLimit: 1Mi }
        - name: state
          emptyDir: { sizeLimit: 256Mi }
        - name: ca # needed only by a policy that inspects
          secret: { secretName: ca, defaultMode: 0440, optional: true }
        - name: etcd
          secret: { secretName: etcd, defaultMode: 0440 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: postern
  namespace: postern
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: postern
