apiVersion: apps/v1
kind: Deployment
metadata:
  name: rimba
  labels: {app.kubernetes.io/name: rimba}
spec:
  # No `replicas`: the autoscaler owns the number.
  selector:
    matchLabels: {app.kubernetes.io/name: rimba}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app.kubernetes.io/name: rimba}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8000"
    spec:
      automountServiceAccountToken: false
      # A Service named rimba would set RIMBA_PORT to an address.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: rimba}
      containers:
        - name: rimba
          image: rimba-serving:0.1.0  # replace with the name that you pushed it under
          ports:
            - {name: http, containerPort: 8000}
          env:
            # Keeps answering after SIGTERM while the pod is taken out of the Service.
            - {name: RIMBA_DRAIN_SECONDS, value: "5"}
            # Lowered so that what they allow fits in the memory limit.
            - {name: RIMBA_MAX_BODY_MB, value: "32"}
            - {name: RIMBA_MAX_QUEUE_MB, value: "128"}
            - {name: RIMBA_CACHE_MB, value: "256"}
            - name: RIMBA_API_KEY
              valueFrom:
                secretKeyRef: {name: rimba, key: api-key}
          # One worker starts for each CPU of the limit.
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {cpu: "1", memory: 2Gi}
          startupProbe:
            httpGet: {path: /v2/health/live, port: http}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /v2/health/ready, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /v2/health/live, port: http}
            timeoutSeconds: 5
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: rimba-models, readOnly: true}
        - name: tmp  # the workers share their metrics here
          emptyDir: {medium: Memory, sizeLimit: 64Mi}
