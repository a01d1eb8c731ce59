apiVersion: v2
name: apexq
description: Beats, workers, the dashboard and optionally Redis, for an apexq app
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.27.0-0"
