"""The deployed bus: Apache Kafka, through Faust and aiokafka, under mutual TLS."""
