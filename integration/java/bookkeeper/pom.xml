<?xml version="1.0" encoding="UTF-8"?>
<!-- Names the jars that with-servers fetches: Apache BookKeeper's server and client, and ZooKeeper. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>io.github.headwater-log</groupId>
  <artifactId>integration-bookkeeper</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <dependencies>
    <dependency>
      <groupId>org.apache.bookkeeper</groupId>
      <artifactId>bookkeeper-server</artifactId>
      <version>4.18.2</version>
    </dependency>
    <!-- ZooKeeper's server needs these two, and leaves them to be provided. -->
    <dependency>
      <groupId>io.dropwizard.metrics</groupId>
      <artifactId>metrics-core</artifactId>
      <version>4.2.40</version>
    </dependency>
    <dependency>
      <groupId>org.xerial.snappy</groupId>
      <artifactId>snappy-java</artifactId>
      <version>1.1.10.7</version>
    </dependency>
  </dependencies>
</project>
