{{- if and .Values.cluster.enabled (not .Values.cluster.existingSecret) }}
{{- $part := list . "cluster" }}
{{- $kept := lookup "v1" "Secret" .Release.Namespace (include "bucketnfs.name" $part) }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "bucketnfs.metadata" $part | nindent 2 }}
data:
  {{- range list "csi" "server" }}
  {{ . }}: {{ dig "data" . (randAlphaNum 48 | b64enc) $kept | quote }}
  {{- end }}
{{- end }}
