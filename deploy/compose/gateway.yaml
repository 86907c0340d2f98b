# What compose.yaml and cluster.yaml share.
services:
  gateway:
    build: {context: ../.., dockerfile: deploy/Dockerfile, target: gateway}
    command: [serve, --config=/etc/sluice/sluice.yaml, "--listen=:8470", --data=/var/lib/sluice, --log-format=json]
    # The key's owner, since nobody else may read it, and the data folder's group.
    user: "${SLUICE_UID:?set it to the owner of rsa_key.p8, such as the output of id -u}:65532"
    environment: [SNOWFLAKE_ACCOUNT]
    volumes:
      # The whole folder, so that a replaced keys file or certificate is seen.
      - type: bind
        source: ${SLUICE_DIR:?set it to the absolute path of the folder that sluice init wrote}
        target: /etc/sluice
        read_only: true
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    stop_grace_period: 60s # Docker's own 10 s would cut the drain short.
