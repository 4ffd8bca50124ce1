apiVersion: v2
name: epochd
description: Checkpoints for multi-worker training that survive failures
version: 0.2.0
appVersion: 0.2.0
