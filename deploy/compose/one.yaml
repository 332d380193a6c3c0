# One node. See docs/deploy.md.
name: apogee-one

services:
  apogee:
    extends: { file: node.yaml, service: node }
    environment:
      APOGEE_ADVERTISE: ${APOGEE_HOST:-127.0.0.1}
    ports:
      - ${APOGEE_PUBLISH:-127.0.0.1}:9876:9876
      - ${APOGEE_PUBLISH:-127.0.0.1}:10911:10911
      - ${APOGEE_PUBLISH:-127.0.0.1}:10909:10909
      - ${APOGEE_PUBLISH:-127.0.0.1}:8081:8081
      - 127.0.0.1:8082:8082
    volumes: [data:/var/lib/apogee]

volumes:
  data:
