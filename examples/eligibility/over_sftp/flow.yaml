# The same feed as partners really send it. docs/partner-feeds.md walks through it.
systems:
  payers:
    type: files
    url: sftp://feeds@${SFTP_HOST}/${SFTP_FOLDER:-outbox}
    host_keys: ["${SFTP_HOST_KEY}"]
    private_key_file: "${SFTP_KEY_FILE}"
    pgp:
      private_key_files: ["${PGP_KEY_FILE}"]
      passphrase: "${PGP_PASSPHRASE}"
      signer_key_file: "${PAYERS_KEY_FILE}"
targets:
  member: {kind: entity, key: [partner, member_id], columns: {partner: string, member_id: string, plan: string}}
  member_history: {kind: history, of: member}
notify:
  - {url: "${NOTIFY_URL}", on: [failed, late]}
