# A total stays on one worker, so each has a lasting name and a volume to save its totals in.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: gpu-sum
  labels: {app.kubernetes.io/name: gpu-sum}
spec:
  replicas: 3
  serviceName: gpu-sum-workers
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: gpu-sum}
  template:
    metadata:
      labels: {app.kubernetes.io/name: gpu-sum}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Above the preStop pause, limits.drain, and the time that the volume takes to save the totals.
      terminationGracePeriodSeconds: 600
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
            failureThreshold: 600 # loading totals takes as long as saving them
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
            - {name: state, mountPath: /var/lib/gpu-sum}
      volumes:
        - name: config
          projected:
            defaultMode: 0440
            sources:
              - configMap: {name: gpu-sum}
              - secret: {name: gpu-sum-keys}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        # At least totals.memory, which by default is three quarters of the GPU's.
        resources: {requests: {storage: 128Gi}}
