# For sums. A client opens several connections, and each may reach another worker.
apiVersion: v1
kind: Service
metadata:
  name: gpu-sum
  labels: {app.kubernetes.io/name: gpu-sum}
spec:
  selector: {app.kubernetes.io/name: gpu-sum}
  ports:
    - {name: sums, port: 5757, targetPort: sums}
---
# For totals and groups: it gives each worker a name, as in gpu-sum-0.gpu-sum-workers.
apiVersion: v1
kind: Service
metadata:
  name: gpu-sum-workers
  labels: {app.kubernetes.io/name: gpu-sum}
spec:
  clusterIP: None
  # So that a name leads to a worker that is starting or stopping, which tells clients to wait.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: gpu-sum}
  ports:
    - {name: sums, port: 5757, targetPort: sums}
