apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: rrproto-analyzer
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: rrproto-analyzer}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: grpc}]
      from:
        - namespaceSelector:
            matchLabels: {rrproto/shuffler: "true"}
          podSelector:
            matchLabels: {app.kubernetes.io/name: rrproto-shuffler}
    - ports: [{port: results}]
      from:
        - namespaceSelector:
            matchLabels: {rrproto/readers: "true"}
    - ports: [{port: metrics}]
      from:
        - namespaceSelector:
            matchLabels: {rrproto/monitoring: "true"}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    # PostgreSQL.
    - ports: [{port: 5432}]
