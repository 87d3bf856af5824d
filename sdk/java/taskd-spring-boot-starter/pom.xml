<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>taskd</groupId>
    <artifactId>taskd-parent</artifactId>
    <version>0.2.0</version>
  </parent>
  <artifactId>taskd-spring-boot-starter</artifactId>
  <description>Bean methods as tasks</description>

  <dependencies>
    <dependency>
      <groupId>taskd</groupId>
      <artifactId>taskd</artifactId>
      <version>${project.version}</version>
    </dependency>
    <dependency>
      <groupId>org.springframework.boot</groupId>
      <artifactId>spring-boot-starter</artifactId>
    </dependency>
  </dependencies>
</project>
