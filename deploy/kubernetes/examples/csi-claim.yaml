# An administrator names the bucket and its keys once, and pods name only the claim. The Secret may be in a namespace
# that their authors cannot read.
apiVersion: v1
kind: PersistentVolume
metadata:
  name: csi-claim
spec:
  accessModes: [ReadOnlyMany]
  capacity: {storage: 1Gi} # required, and not used
  csi:
    driver: csi.bucketnfs.dev
    volumeHandle: csi-claim # any name that no other volume has
    nodePublishSecretRef: {namespace: default, name: bucket-keys}
    volumeAttributes:
      source: s3://my-data
  claimRef: {namespace: default, name: csi-claim} # no other claim may take it
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: csi-claim
spec:
  accessModes: [ReadOnlyMany]
  storageClassName: ""
  volumeName: csi-claim
  resources:
    requests: {storage: 1Gi}
---
apiVersion: v1
kind: Pod
metadata:
  name: csi-claim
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
      persistentVolumeClaim: {claimName: csi-claim, readOnly: true}
