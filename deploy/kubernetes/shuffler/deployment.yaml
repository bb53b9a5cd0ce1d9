apiVersion: apps/v1
kind: Deployment
metadata:
  name: rrproto-shuffler
spec:
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: rrproto-shuffler
      app.kubernetes.io/component: service
  template:
    metadata:
      labels:
        app.kubernetes.io/name: rrproto-shuffler
        app.kubernetes.io/component: service
    spec:
      automountServiceAccountToken: false
      # Kubernetes would otherwise set RRPROTO_* variables for our own services.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: rrproto-shuffler
              app.kubernetes.io/component: service
      containers:
        - name: shuffler
          image: rrproto:local
          args: [shuffler, serve]
          env:
            - name: RRPROTO_DATABASE_URL
              valueFrom:
                secretKeyRef: {name: rrproto-shuffler-database, key: url}
            - {name: RRPROTO_MIGRATE_ON_START, value: "false"}
            - {name: RRPROTO_LISTEN, value: "0.0.0.0:7401"}
            - {name: RRPROTO_METRICS_LISTEN, value: "0.0.0.0:9464"}
            - {name: RRPROTO_SCRATCH, value: /tmp/scratch}
          ports:
            - {name: grpc, containerPort: 7401}
            - {name: metrics, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 60
          # Only readiness asks the database, so that its outage restarts no pod.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # Without subPath, so that a renewed certificate reaches running pods.
            - {name: folder, mountPath: /data, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: folder
          secret: {secretName: rrproto-shuffler, defaultMode: 0440}
        - name: scratch
          emptyDir: {}
