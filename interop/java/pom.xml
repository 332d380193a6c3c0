<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>apogee</groupId>
  <artifactId>interop</artifactId>
  <version>1</version>

  <properties>
    <maven.compiler.release>17</maven.compiler.release>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
    <cases>apogee/interop/*.java</cases>
    <!-- Takes the clients' logs and offset files, which would otherwise go to the home directory. -->
    <client.home>${env.INTEROP_SCRATCH}/java-${rocketmq.version}</client.home>
  </properties>

  <!-- Each profile compiles src/shared and its own directory against one release of the client. -->
  <profiles>
    <profile>
      <id>java5</id>
      <activation><activeByDefault>true</activeByDefault></activation>
      <properties>
        <rocketmq.version>5.5.0</rocketmq.version>
        <release.sources>src/client5</release.sources>
      </properties>
    </profile>
    <profile>
      <id>java4</id>
      <properties>
        <rocketmq.version>4.9.7</rocketmq.version>
        <release.sources>src/client4</release.sources>
      </properties>
    </profile>
    <!-- Its own cases only, on the release of the client that is nearest to the starter's. -->
    <profile>
      <id>spring</id>
      <properties>
        <rocketmq.version>5.3.3</rocketmq.version>
        <release.sources>src/client5</release.sources>
        <cases>**/spring/*.java</cases>
      </properties>
      <dependencies>
        <dependency>
          <groupId>org.apache.rocketmq</groupId>
          <artifactId>rocketmq-spring-boot-starter</artifactId>
          <version>2.3.4</version>
          <scope>test</scope>
          <!-- Unused. -->
          <exclusions>
            <exclusion>
              <groupId>io.grpc</groupId>
              <artifactId>*</artifactId>
            </exclusion>
          </exclusions>
        </dependency>
      </dependencies>
    </profile>
  </profiles>

  <!-- RocketMQ's parent POM names this one, and version ranges would have Maven ask it. -->
  <repositories>
    <repository>
      <id>apache.snapshots</id>
      <url>https://repository.apache.org/snapshots</url>
      <releases><enabled>false</enabled></releases>
      <snapshots><enabled>false</enabled></snapshots>
    </repository>
  </repositories>

  <dependencies>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-tools</artifactId>
      <version>${rocketmq.version}</version>
      <scope>test</scope>
    </dependency>
    <dependency>
      <groupId>org.junit.jupiter</groupId>
      <artifactId>junit-jupiter</artifactId>
      <version>5.10.2</version>
      <scope>test</scope>
    </dependency>
  </dependencies>

  <build>
    <directory>target/${rocketmq.version}</directory>
    <plugins>
      <plugin>
        <artifactId>maven-resources-plugin</artifactId>
        <version>3.3.1</version>
      </plugin>
      <plugin>
        <artifactId>maven-compiler-plugin</artifactId>
        <version>3.13.0</version>
        <executions>
          <execution>
            <id>default-testCompile</id>
            <configuration>
              <compileSourceRoots>
                <root>${project.basedir}/src/shared</root>
                <root>${project.basedir}/${release.sources}</root>
                <root>${project.basedir}/src/spring</root>
              </compileSourceRoots>
              <testIncludes>
                <testInclude>${cases}</testInclude>
                <testInclude>**/support/*.java</testInclude>
              </testIncludes>
              <showWarnings>true</showWarnings>
              <proc>none</proc>
              <compilerArgs>
                <arg>-Xlint:all</arg>
                <arg>-Werror</arg>
              </compilerArgs>
            </configuration>
          </execution>
        </executions>
      </plugin>
      <plugin>
        <artifactId>maven-surefire-plugin</artifactId>
        <version>3.2.5</version>
        <configuration>
          <argLine>-Xmx1g -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Dfile.encoding=UTF-8 "-Duser.home=${client.home}"</argLine>
          <disableXmlReport>true</disableXmlReport>
          <trimStackTrace>true</trimStackTrace>
          <systemPropertyVariables>
            <!-- A client that lacks a name server address would ask an outside host for one. -->
            <rocketmq.namesrv.domain>127.0.0.1:1</rocketmq.namesrv.domain>
            <!-- No periodic rebalance, so that one which does happen proves a notice from the broker. -->
            <rocketmq.client.rebalance.waitInterval>3600000</rocketmq.client.rebalance.waitInterval>
            <com.rocketmq.remoting.client.worker.size>1</com.rocketmq.remoting.client.worker.size>
            <logback.configurationFile>${project.basedir}/src/client4/logback.xml</logback.configurationFile>
          </systemPropertyVariables>
          <properties>
            <!-- The cases mostly wait, so many more of them than cores can run at once. -->
            <configurationParameters>
              junit.jupiter.execution.parallel.enabled = true
              junit.jupiter.execution.parallel.mode.default = concurrent
              junit.jupiter.execution.parallel.config.strategy = fixed
              junit.jupiter.execution.parallel.config.fixed.parallelism = 12
              junit.jupiter.execution.timeout.default = 30 m
            </configurationParameters>
          </properties>
        </configuration>
      </plugin>
    </plugins>
  </build>
</project>
