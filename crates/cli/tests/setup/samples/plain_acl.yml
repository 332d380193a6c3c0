globalWhiteRemoteAddresses:
  - 192.0.2.*

accounts:
  - accessKey: billing
    secretKey: 012345678
    whiteRemoteAddress:
    admin: false
    defaultTopicPerm: DENY
    defaultGroupPerm: SUB
    topicPerms:
      - charges=PUB|SUB
      - orders=SUB
    groupPerms:
      # Another team's.
      - mailer=DENY

  - accessKey: operator
    secretKey: 1e5
    admin: true
