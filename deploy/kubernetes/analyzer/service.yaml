apiVersion: v1
kind: Service
metadata:
  name: rrproto-analyzer
spec:
  # Headless: the shuffler learns each replica's address, and spreads a batch over them.
  clusterIP: None
  selector:
    app.kubernetes.io/name: rrproto-analyzer
    app.kubernetes.io/component: service
  ports:
    - {name: grpc, port: 7402, targetPort: grpc}
---
apiVersion: v1
kind: Service
metadata:
  name: rrproto-results
spec:
  selector:
    app.kubernetes.io/name: rrproto-analyzer
    app.kubernetes.io/component: service
  ports:
    - {name: results, port: 7403, targetPort: results}
