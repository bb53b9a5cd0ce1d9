apiVersion: v1
kind: Service
metadata:
  name: rrproto-shuffler
spec:
  selector:
    app.kubernetes.io/name: rrproto-shuffler
    app.kubernetes.io/component: service
  ports:
    - {name: grpc, port: 7401, targetPort: grpc}
