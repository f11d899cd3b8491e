# A bucket named in the pod, with keys from a Secret that the container never sees:
#   kubectl create secret generic bucket-keys --from-literal=AWS_ACCESS_KEY_ID=... --from-literal=AWS_SECRET_ACCESS_KEY=...
apiVersion: v1
kind: Pod
metadata:
  name: csi-volume
spec:
  restartPolicy: Never
  securityContext:
    runAsNonRoot: true
    runAsUser: 1000
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: reader
      image: busybox:stable
      command: [sh, -ec, "cd /data; find . -type f -exec sha256sum {} +"]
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
          # endpoint: https://minio.example.com:9000
