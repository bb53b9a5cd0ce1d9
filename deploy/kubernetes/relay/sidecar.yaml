# An example to copy: a backend with the relay beside it. It expects the secrets rrproto-client and
# rrproto-relay; see docs/deploying.md. A StatefulSet gives each pod's outbox a disk that outlives it.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: backend
spec:
  serviceName: backend
  selector:
    matchLabels: {app.kubernetes.io/name: backend}
  template:
    metadata:
      labels: {app.kubernetes.io/name: backend}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      # A sidecar of this kind starts before the backend and stops after it.
      initContainers:
        - name: relay
          restartPolicy: Always
          image: rrproto:local
          args: [relay, serve]
          env:
            - name: RRPROTO_RELAY_TOKEN
              valueFrom:
                secretKeyRef: {name: rrproto-relay, key: token}
            - {name: RRPROTO_OUTBOX, value: /state/outbox}
            - {name: RRPROTO_EVENTS, value: /state/events}
            - {name: RRPROTO_METRICS_LISTEN, value: "0.0.0.0:9464"}
          ports:
            - {name: metrics, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: client, mountPath: /data, readOnly: true}
            - {name: state, mountPath: /state}
            - {name: scratch, mountPath: /tmp}
      containers:
        # Yours. It calls http://127.0.0.1:7404, and holds none of the source's secrets.
        - name: backend
          image: backend:local
          env:
            - name: RRPROTO_RELAY_TOKEN
              valueFrom:
                secretKeyRef: {name: rrproto-relay, key: token}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      volumes:
        - name: client
          secret: {secretName: rrproto-client, defaultMode: 0440}
        - name: scratch
          emptyDir: {}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 2Gi}
