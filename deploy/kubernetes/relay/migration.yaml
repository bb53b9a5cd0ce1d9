# Creates the relays' store, or brings it up to this version. They exit and restart until it has.
apiVersion: batch/v1
kind: Job
metadata:
  name: rrproto-store-migration
spec:
  # A job cannot be changed, so it leaves in time for the next version's.
  ttlSecondsAfterFinished: 60
  activeDeadlineSeconds: 1800
  template:
    metadata:
      labels:
        app.kubernetes.io/name: rrproto-store
        app.kubernetes.io/component: migration
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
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
            - name: RRPROTO_STORE
              valueFrom:
                secretKeyRef: {name: rrproto-store, key: url}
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
          secret: {secretName: rrproto-client, defaultMode: 0440}
