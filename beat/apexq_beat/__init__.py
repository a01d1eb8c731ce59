"""The beat: any number of replicas, one of which fires triggers and keeps work moving."""
