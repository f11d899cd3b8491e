# Warms a node's cache ahead of a job in the same namespace with the same keys. The driver fetches the whole tree in
# parallel; the container reads behind it, so that the Job is complete only when everything has been fetched.
# Give it the nodeSelector of the job that follows.
apiVersion: batch/v1
kind: Job
metadata:
  name: preload-job
spec:
  template:
    spec:
      restartPolicy: Never
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: preload
          image: busybox:stable
          command: [sh, -ec, "find /data -type f -exec cat {} + >/dev/null"]
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - name: data
          csi:
            driver: csi.bucketnfs.dev
            nodePublishSecretRef: {name: bucket-keys}
            volumeAttributes:
              source: s3://my-data
              preload: "true"
