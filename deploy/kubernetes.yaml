# Needs PostgreSQL, Redis, the two images, and a Secret `kernelgrove` with the keys database, broker, token and worker-token.
apiVersion: v1
kind: Service
metadata: {name: coordinator}
spec:
  selector: {app: kernelgrove-coordinator}
  ports: [{port: 8420}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: kernelgrove-coordinator}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector: {matchLabels: {app: kernelgrove-coordinator}}
  template:
    metadata: {labels: {app: kernelgrove-coordinator}}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # A Service named kernelgrove would set KERNELGROVE_PORT.
      containers:
        - name: coordinator
          image: kernelgrove-coordinator:0.1.0
          command: [kernelgrove, serve, --host, 0.0.0.0, --port, "8420"]
          env:
            - {name: KERNELGROVE_DATABASE, valueFrom: {secretKeyRef: {name: kernelgrove, key: database}}}
            - {name: KERNELGROVE_BROKER, valueFrom: {secretKeyRef: {name: kernelgrove, key: broker}}}
            - {name: KERNELGROVE_TOKEN, valueFrom: {secretKeyRef: {name: kernelgrove, key: token}}}
            - {name: KERNELGROVE_WORKER_TOKEN, valueFrom: {secretKeyRef: {name: kernelgrove, key: worker-token}}}
          # Not /healthz: workers must still reach it while the database restarts.
          readinessProbe: {tcpSocket: {port: 8420}}
          resources: {requests: {cpu: 1, memory: 512Mi}}
          securityContext: {runAsNonRoot: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: kernelgrove-gpu-worker}
spec:
  replicas: 1
  selector: {matchLabels: {app: kernelgrove-gpu-worker}}
  template:
    metadata: {labels: {app: kernelgrove-gpu-worker}}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      hostUsers: false  # An unmasked /proc needs it.
      shareProcessNamespace: true  # So that the pod's first process reaps orphans.
      terminationGracePeriodSeconds: 600
      containers:
        - name: worker
          image: kernelgrove-worker:0.1.0
          command: [kernelgrove, worker, --device, cuda]
          env:
            - {name: KERNELGROVE_URL, value: "http://coordinator:8420"}
            - {name: KERNELGROVE_BROKER, valueFrom: {secretKeyRef: {name: kernelgrove, key: broker}}}
            - {name: KERNELGROVE_TOKEN, valueFrom: {secretKeyRef: {name: kernelgrove, key: worker-token}}}
          readinessProbe:
            exec: {command: [sh, -c, "find /var/lib/kernelgrove/worker-ready -mmin -1 | grep -q ."]}
          resources: {limits: {nvidia.com/gpu: 1, cpu: 16, memory: 64Gi}}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            procMount: Unmasked
            seccompProfile: {type: Unconfined}
            appArmorProfile: {type: Unconfined}
