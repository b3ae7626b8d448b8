apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gpu-sum
  labels: {app.kubernetes.io/name: gpu-sum}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: gpu-sum}
