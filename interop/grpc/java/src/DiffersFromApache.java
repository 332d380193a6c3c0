package apogee.grpc;

import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import org.junit.jupiter.api.extension.ConditionEvaluationResult;
import org.junit.jupiter.api.extension.ExecutionCondition;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.extension.ExtensionContext;

/** Marks a case that is skipped against Apache RocketMQ, unless INTEROP_DIFFERENCES is set. */
@Retention(RetentionPolicy.RUNTIME)
@ExtendWith(DiffersFromApache.Condition.class)
@interface DiffersFromApache {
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
