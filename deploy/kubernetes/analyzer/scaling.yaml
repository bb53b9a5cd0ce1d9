apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: rrproto-analyzer
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: rrproto-analyzer}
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
  name: rrproto-analyzer
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: rrproto-analyzer
      app.kubernetes.io/component: service
