# A replica group behind one address, so that clients are set up as for one node. See docs/deploy.md.
name: apogee-three

x-group: &group
  APOGEE_PEERS: 1=node1:10912,2=node2:10912,3=node3:10912
  APOGEE_PEER_SECRET: ${APOGEE_PEER_SECRET:?set it to a random secret of 16 bytes or more}
  # On the host 127.0.0.1 is the balancer, and in a node it is that node. Both lead to the group.
  APOGEE_SHARED_ADDRESS: ${APOGEE_HOST:-127.0.0.1}:10911

services:
  node1:
    extends: { file: node.yaml, service: node }
    environment: { <<: *group, APOGEE_NODE_ID: 1, APOGEE_ADVERTISE: node1 }
    volumes: [data1:/var/lib/apogee]
  node2:
    extends: { file: node.yaml, service: node }
    environment: { <<: *group, APOGEE_NODE_ID: 2, APOGEE_ADVERTISE: node2 }
    volumes: [data2:/var/lib/apogee]
  node3:
    extends: { file: node.yaml, service: node }
    environment: { <<: *group, APOGEE_NODE_ID: 3, APOGEE_ADVERTISE: node3 }
    volumes: [data3:/var/lib/apogee]

  apogee:
    image: docker.io/library/haproxy:3.2-alpine
    restart: unless-stopped
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    ports:
      - ${APOGEE_PUBLISH:-127.0.0.1}:9876:9876
      - ${APOGEE_PUBLISH:-127.0.0.1}:10911:10911
      - ${APOGEE_PUBLISH:-127.0.0.1}:10909:10909
      - ${APOGEE_PUBLISH:-127.0.0.1}:8081:8081
      - 127.0.0.1:8082:8082
    volumes: [./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro]
    depends_on:
      node1: { condition: service_healthy }
      node2: { condition: service_healthy }
      node3: { condition: service_healthy }

volumes:
  data1:
  data2:
  data3:
