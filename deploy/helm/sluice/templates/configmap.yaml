{{- if not (and (kindIs "string" .Values.config) .Values.config) }}
{{- fail "config must be the text of sluice.yaml: pass --set-file config=sluice.yaml, or write `config: |`" }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "sluice.name" . }}
  labels: {{- include "sluice.labels" . | nindent 4 }}
data:
  # Read first, so sluice.yaml wins.
  chart.yaml: |
    auth: {keys_file: keys.json}
    {{- if .Values.tls.secretName }}
    tls: {cert_file: tls.crt, key_file: tls.key}
    {{- end }}
    {{- with .Values.kafka.brokers }}
    buffer:
      kafka:
        brokers: {{ toJson . }}
        peer_listen: ":8471"
        peer_address: ${POD_IP}
    {{- end }}
  sluice.yaml: {{ toJson .Values.config }}
