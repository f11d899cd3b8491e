apiVersion: v2
name: bucketnfs
description: Object storage as files, through a CSI driver on each node or a shared NFS server
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.26.0-0"
