package sluice.client;

import java.util.List;

/** Why a row was refused. {@code row} counts from 1 within its batch. */
public record RowError(int row, String column, String code, String message) {
  static List<RowError> of(List<sluice.v1.RowError> errors) {
    return errors.stream().map(e -> new RowError(e.getRow(), e.getColumn(), e.getCode(), e.getMessage())).toList();
  }
}
