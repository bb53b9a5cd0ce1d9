apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: rrproto-shuffler
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: rrproto-shuffler}
  policyTypes: [Ingress, Egress]
  ingress:
    # Open to all, as sources and devices may be anywhere. Each needs a token.
    - ports: [{port: grpc}]
    - ports: [{port: metrics}]
      from:
        - namespaceSelector:
            matchLabels: {rrproto/monitoring: "true"}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    # PostgreSQL.
    - ports: [{port: 5432}]
    # The analyzer.
    - ports: [{port: 7402}]
