package apogee.interop.support;

import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;
import org.junit.jupiter.api.extension.ConditionEvaluationResult;
import org.junit.jupiter.api.extension.ExecutionCondition;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.extension.ExtensionContext;

/**
 * Marks a case where Apogee departs from Apache RocketMQ on purpose. It is skipped against Apache,
 * unless INTEROP_DIFFERENCES is set to see it fail there. Keep the reason on one line, for
 * {@code interop/run --differences}.
 */
@Target(ElementType.METHOD)
@Retention(RetentionPolicy.RUNTIME)
@ExtendWith(DiffersFromApache.Condition.class)
public @interface DiffersFromApache {
    String value();

    /** Skips the marked case when the broker is Apache. */
    final class Condition implements ExecutionCondition {
        @Override
        public ConditionEvaluationResult evaluateExecutionCondition(ExtensionContext context) {
            String reason = context.getRequiredTestMethod().getAnnotation(DiffersFromApache.class).value();
            boolean skip = Node.APACHE && System.getenv("INTEROP_DIFFERENCES") == null;
            return skip ? ConditionEvaluationResult.disabled(reason) : ConditionEvaluationResult.enabled(reason);
        }
    }
}
