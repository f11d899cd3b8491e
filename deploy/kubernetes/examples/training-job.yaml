# Reads one bucket and writes to another. A file is in the bucket by the time its close or fsync returns.
apiVersion: batch/v1
kind: Job
metadata:
  name: training-job
spec:
  template:
    spec:
      restartPolicy: Never
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: {type: RuntimeDefault}
        fsGroup: 2000
      containers:
        - name: train
          image: busybox:stable # in place of yours
          command:
            - sh
            - -ec
            - |
              mkdir -p /results/checkpoints
              cd /data
              find . -type f -exec sha256sum {} + >/results/checkpoints/next
              mv /results/checkpoints/next /results/checkpoints/last
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: results, mountPath: /results}
      volumes:
        - name: data
          csi:
            driver: csi.bucketnfs.dev
            readOnly: true
            nodePublishSecretRef: {name: bucket-keys}
            volumeAttributes:
              source: s3://my-data
              metadata-ttl: never # the data set does not change
        - name: results
          csi:
            driver: csi.bucketnfs.dev
            nodePublishSecretRef: {name: bucket-keys}
            volumeAttributes:
              source: s3://my-results/run-1
              writable: "true"
