apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: rimba
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: rimba}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: rimba
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: rimba}
