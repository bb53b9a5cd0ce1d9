apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: rrproto-shuffler
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: rrproto-shuffler}
  minReplicas: 2
  # A replica holds up to 20 connections, and PostgreSQL allows 100 by default.
  maxReplicas: 4
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: rrproto-shuffler
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: rrproto-shuffler
      app.kubernetes.io/component: service
