<!-- Without this, the 4.9 client floods the test output with its log. -->
<configuration>
  <appender name="file" class="ch.qos.logback.core.FileAppender">
    <file>${user.home}/logs/remoting.log</file>
    <encoder>
      <pattern>%date %level [%thread] %message%n</pattern>
    </encoder>
  </appender>
  <root level="INFO">
    <appender-ref ref="file"/>
  </root>
</configuration>
