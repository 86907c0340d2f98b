{{- if not .Values.kafka.brokers }}
{{- $replicas := ternary 1 (int .Values.replicas) (kindIs "invalid" .Values.replicas) }}
{{- if gt $replicas 1 }}
{{- fail "more than one replica needs kafka.brokers: with separate logs, a retry that reached another pod would be stored twice" }}
{{- end }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "sluice.name" . }}
  labels: {{- include "sluice.labels" . | nindent 4 }}
spec:
  replicas: {{ $replicas }}
  serviceName: {{ include "sluice.name" . }}
  # Otherwise a pod that a bad configuration keeps unready is never replaced.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "sluice.selector" . | nindent 6 }}
  template: {{- include "sluice.pod" . | nindent 4 }}
  # The claim holds acknowledged rows, and outlasts the release.
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources: {requests: {storage: {{ quote .Values.persistence.size }}}}
{{- end }}
