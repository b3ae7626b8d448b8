# A client opens several connections, and each may reach another worker.
apiVersion: v1
kind: Service
metadata:
  name: gpu-sum
  labels: {app.kubernetes.io/name: gpu-sum}
spec:
  selector: {app.kubernetes.io/name: gpu-sum}
  ports:
    - {name: sums, port: 5757, targetPort: sums}
