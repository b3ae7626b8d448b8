apiVersion: apps/v1
kind: Deployment
metadata:
  name: gpu-sum
  labels: {app.kubernetes.io/name: gpu-sum}
spec:
  replicas: 3
  # With no surge, a rollout needs no spare GPU.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: gpu-sum}
  template:
    metadata:
      labels: {app.kubernetes.io/name: gpu-sum}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Above the preStop pause and limits.drain together.
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: gpu-sum}
      containers:
        - name: worker
          image: gpu-sum
          ports:
            - {name: sums, containerPort: 5757}
            - {name: metrics, containerPort: 9757}
          resources:
            requests: {cpu: "4", memory: 4Gi, nvidia.com/gpu: 1}
            limits: {memory: 4Gi, nvidia.com/gpu: 1}
          startupProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
          lifecycle:
            # Lets the Service stop sending new connections before the worker starts to drain.
            preStop:
              exec: {command: [sleep, "5"]}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/gpu-sum, readOnly: true}
      volumes:
        - name: config
          projected:
            defaultMode: 0440
            sources:
              - configMap: {name: gpu-sum}
              - secret: {name: gpu-sum-keys}
