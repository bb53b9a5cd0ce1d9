apiVersion: batch/v1
kind: Job
metadata:
  name: rrproto-shuffler-migration
spec:
  # A job cannot be changed, so it leaves in time for the next version's.
  ttlSecondsAfterFinished: 60
  activeDeadlineSeconds: 1800
  template:
    metadata:
      labels:
        app.kubernetes.io/name: rrproto-shuffler
        app.kubernetes.io/component: migration
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      # Kubernetes would otherwise set RRPROTO_* variables for our own services.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: migration
          image: rrproto:local
          args: [db, upgrade]
          env:
            - name: RRPROTO_DATABASE_URL
              valueFrom:
                secretKeyRef: {name: rrproto-shuffler-database, key: url}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /data, readOnly: true}
      volumes:
        - name: config
          secret:
            secretName: rrproto-shuffler
            defaultMode: 0440
            items: [{key: config.toml, path: config.toml}]
