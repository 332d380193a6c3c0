apiVersion: v2
name: apogee
description: A message broker that speaks Apache RocketMQ's protocol
type: application
version: 0.1.0
appVersion: 0.1.0
# For pods that are numbered from one, their index as a label, and the sleep before a stop.
kubeVersion: ">=1.30.0-0"
keywords: [rocketmq, broker, messaging]
